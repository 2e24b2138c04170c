"""Each interface that users call, on small and large inputs."""
