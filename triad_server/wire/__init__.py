"""Generated protobuf code, and conversion to and from it."""
