"""What is measured. A section takes the suite, and yields rows and notes."""
