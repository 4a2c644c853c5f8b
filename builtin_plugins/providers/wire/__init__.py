"""The vendors' wire formats: a `Request` to bytes, and bytes to a `Reply`. Nothing here does input or output."""
