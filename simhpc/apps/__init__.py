"""The shipped workloads. They use only the API that users have."""
