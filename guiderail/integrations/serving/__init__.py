"""What the plugins for servers have in common. Nothing here is public."""
