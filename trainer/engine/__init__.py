"""The resumable training loop, its workspace and its hardware."""
