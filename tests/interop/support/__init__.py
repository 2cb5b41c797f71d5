"""What the tests against outside programs share."""
