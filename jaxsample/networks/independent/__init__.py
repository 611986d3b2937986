"""Forward, rejection and importance sampling."""
