from tests.viewer.driving import pause


def drag(desk, path_xy_px):
    """Drag the mouse over the current slide."""
    from qtpy.QtCore import Qt
    from qtpy.QtTest import QTest

    pause()
    canvas, points = desk.canvas, desk.on_screen(path_xy_px)
    QTest.mousePress(canvas, Qt.MouseButton.LeftButton, pos=points[0])
    for point in points:
        QTest.mouseMove(canvas, point)
        pause(40)  # napari drops moves that come faster
    QTest.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=points[-1])
    pause()


def reveal(desk, tools):
    """Bring a tab of the Analyze panel to the front."""
    desk.analyze.parent().raise_()
    desk.analyze.tabs.turn_to(tools)
    pause()
    return tools
