"""What runs inside each of the job's Python processes. It needs nothing but the standard library."""
