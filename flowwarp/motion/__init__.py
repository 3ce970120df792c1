"""`Motion`, which stands between every source of motion and everything that uses one."""
