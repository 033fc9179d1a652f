"""Making other libraries' models faster in place. None of those libraries is imported here."""
