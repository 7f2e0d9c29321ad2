"""SimGrid's time-independent traces."""
