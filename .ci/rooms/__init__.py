"""The parts of check_rooms.py. They read Rust as text, so they need no build."""
