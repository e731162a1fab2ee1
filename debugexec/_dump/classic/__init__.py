"""TVM's own files: graph JSON, .params, and the three that its classic debugger wrote."""
