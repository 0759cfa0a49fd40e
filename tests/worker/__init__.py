"""What workers may use, and what happens when they come and go."""
