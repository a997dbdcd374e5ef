"""Options and printing that every command shares."""
