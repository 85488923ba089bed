"""The supervisor's work while the job runs: it passes warnings on, and notices a hang."""
