"""What a job has to say, and the ways of showing it."""
