"""Running a library's code on threads of ours, with our streams current."""
