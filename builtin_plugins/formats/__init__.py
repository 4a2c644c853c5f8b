"""Finding plugins, and reading their manifests."""
