"""What a process held at the moment when it raised."""
