from machmeter.runner.suite import *  # a released import path
