"""The programs behind the entry points in hack/. They need only the standard library."""
