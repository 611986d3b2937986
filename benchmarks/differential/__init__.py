"""Generated models with known answers, put to every public route on its defaults."""
