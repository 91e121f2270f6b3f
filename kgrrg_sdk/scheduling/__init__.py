"""Threads, batches and timing."""
