"""Where the node's results go."""
