/* Pure. What can be settled only once the whole settings file has been read. */
#pragma once

#include "settings/parser.h"

/* Adds the default pools, fills in what other keys imply, and checks keys against each other. */
void settings_complete(struct parser *parser);
