"""The index of studies, retrieval from it, and the evidence that it gives."""
