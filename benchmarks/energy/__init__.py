"""Energy models beside their peers."""
