package triad.client;

import java.util.HashMap;
import java.util.Iterator;
import java.util.Map;

/** Reads Jackson's trees by reflection, so that a caller may have either version, or neither. */
enum Jackson {
  VERSION_2("com.fasterxml.jackson.databind.JsonNode", "fieldNames", "textValue"),
  VERSION_3("tools.jackson.databind.JsonNode", "propertyNames", "stringValue");

  private final String nodeClass;
  private final String namesMethod;
  private final String textMethod;

  Jackson(String nodeClass, String namesMethod, String textMethod) {
    this.nodeClass = nodeClass;
    this.namesMethod = namesMethod;
    this.textMethod = textMethod;
  }

  /** Returns the version of Jackson that a JsonNode is from, or null for any other value. */
  static Jackson ownerOf(Object value) {
    Class<?> type = value == null ? null : value.getClass();
    for (; type != null; type = type.getSuperclass()) {
      for (Jackson version : values()) {
        if (type.getName().equals(version.nodeClass)) {
          return version;
        }
      }
    }
    return null;
  }

  boolean isObject(Object node) {
    return (Boolean) call(node, "isObject");
  }

  /** Returns an object's child nodes, by name. */
  Map<String, Object> fieldsOf(Object node) {
    Object names = call(node, namesMethod);
    var each = names instanceof Iterable<?> all ? all.iterator() : (Iterator<?>) names;
    var fields = new HashMap<String, Object>();
    each.forEachRemaining(name -> fields.put((String) name, call(node, "get", name)));
    return fields;
  }

  /**
   * Returns the Java value that a node holds, or the node itself if it holds no single value. That
   * includes the MissingNode that {@code path} gives for an absent name: a typo must not pass for
   * null.
   */
  Object scalarOf(Object node) {
    return switch (((Enum<?>) call(node, "getNodeType")).name()) {
      case "NULL" -> null;
      case "NUMBER" -> call(node, "numberValue");
      case "BOOLEAN" -> call(node, "booleanValue");
      case "STRING" -> call(node, textMethod);
      case "POJO" -> call(node, "getPojo");
      default -> node;
    };
  }

  private static Object call(Object node, String method, Object... names) {
    Class<?>[] types = names.length == 0 ? new Class<?>[0] : new Class<?>[] {String.class};
    try {
      return node.getClass().getMethod(method, types).invoke(node, names);
    } catch (ReflectiveOperationException unreadable) {
      throw new IllegalArgumentException("cannot read a " + node.getClass(), unreadable);
    }
  }
}
