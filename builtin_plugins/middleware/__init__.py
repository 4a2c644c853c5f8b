"""What wraps a model request."""
