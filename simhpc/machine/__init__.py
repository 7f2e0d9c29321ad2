"""Machine descriptions, topologies and routes, and the core and cache model."""
