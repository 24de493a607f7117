"""RT structure sets."""
