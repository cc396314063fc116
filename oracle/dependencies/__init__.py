"""Works out which packages a skill needs."""
