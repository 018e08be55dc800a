"""What replacing one bundle with another does to the same applicants' decisions and letters."""
