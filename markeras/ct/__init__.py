"""The series job: a reconstructed CT series goes in, and comes out without its metal artifacts."""
