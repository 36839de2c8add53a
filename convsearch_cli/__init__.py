"""The `convsearch` command."""
