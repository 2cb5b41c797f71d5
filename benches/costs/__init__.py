"""What Frazil would cost on AWS, from the requests and CPU time of its functions on an emulator."""
