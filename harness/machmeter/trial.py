from machmeter.runner.trial import *  # a released import path
