"""Devices behind TVM's RPC server."""
