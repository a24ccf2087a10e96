//! The markdown repo: departments, projects, skills, bots, schedules, includes and search.
