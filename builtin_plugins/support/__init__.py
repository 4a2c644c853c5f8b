"""Plain libraries that several families of built-ins use. None implements a hook."""
