"""One adapter for each framework. Only `frameworks/NAME` imports NAME, and only once the job has."""
