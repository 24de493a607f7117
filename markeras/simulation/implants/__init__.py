"""One catalogue of implants in three dimensions, for both jobs, and where in a patient they go."""
