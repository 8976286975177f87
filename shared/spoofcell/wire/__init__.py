"""What the services say to each other, and the clients that say it."""
