"""The options of each command, from which its flags, keywords and help are all made."""
