"""Package trees."""
