from types import SimpleNamespace as IidPartitioner

__all__ = ["IidPartitioner"]
