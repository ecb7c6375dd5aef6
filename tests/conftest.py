import sys

if sys.platform == "win32":
    import _winapi

    del _winapi.CopyFile2  # Wine 8 aborts in it, and `shutil` copies without it
