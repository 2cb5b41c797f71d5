"""The local stack: Frazil's functions on an emulator, with all that they talk to."""
