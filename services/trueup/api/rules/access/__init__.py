"""What someone with less than every right may learn and change."""
