"""A skill's SKILL.md: its front matter, declaration and permissions."""
