"""What the victim and the attacker share as servers."""
