"""Changed and made-up training images."""
