package dbt_smartlake;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadConstraints;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.StandardCharsets;
import java.time.ZoneOffset;
import java.util.Arrays;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import org.apache.commons.lang3.math.NumberUtils;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF4;
import org.apache.spark.sql.catalyst.expressions.XXH64;
import org.apache.spark.sql.expressions.UserDefinedFunction;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.types.variant.VariantBuilder;
import org.apache.spark.unsafe.types.UTF8String;

/**
 * Takes one of Debezium's messages apart, in one pass. Spark's own JSON functions take ten times as long.
 *
 * See sources/messages/debezium.py, which calls it with a message's key, value, partition and offset. Janino
 * compiles this file.
 */
public class DebeziumJson implements UDF4 {
    private static final String PARTS = "op string, cells map<string, string>, before map<string, string>, "
        + "untyped string, layout string, written bigint, changed_us bigint, emitted_ns bigint, lsn string, "
        + "snapshot string, sequence string";
    private static final JsonFactory JSON = new JsonFactory()
        .setStreamReadConstraints(StreamReadConstraints.builder().maxStringLength(Integer.MAX_VALUE).build());
    private static final String BEFORE_SCHEMA = "{\"schema\":", AFTER_SCHEMA = "},\"payload\":";

    /** The schemas that this task has given. Each task has a copy of the function. */
    private final Set given = new HashSet();
    /** The schema is most of a message, and as a rule that of the one before. So it is compared, and not parsed. */
    private final Head ofValues = new Head(), ofKeys = new Head();
    /** Where the tombstone of the last delete would be. */
    private Object buriedIn, buriedAt;

    public static String registerAs(String name) {
        // Spark must call it once for each message, and not again for a filter.
        UserDefinedFunction parts = functions.udf((UDF4) new DebeziumJson(), DataType.fromDDL(PARTS));
        SparkSession.active().udf().register(name, parts.asNondeterministic());
        return "";
    }

    public Object call(Object key, Object value, Object partition, Object offset) {
        boolean isTombstone = value == null;
        byte[] body = (byte[]) (isTombstone ? key : value);
        Head head = isTombstone ? ofKeys : ofValues;
        Message message = new Message(isTombstone);
        String op = isTombstone ? "skipped" : "undecoded";
        // One that follows its delete says nothing more. One that does not is all that compaction has left of it.
        boolean isRepeat = isTombstone && offset != null && offset.equals(buriedAt) && partition.equals(buriedIn);
        try {
            if (body != null && !isRepeat) {
                message.read(body, head);
                op = message.op();
            }
        } catch (IOException error) {
            message = new Message(isTombstone);
        } catch (RuntimeException error) {  // A nested value has a name twice, or is too large for a variant.
            message = new Message(isTombstone);
        }
        if (op.equals("d") && offset != null) {
            buriedIn = partition;
            buriedAt = Long.valueOf(((Long) offset).longValue() + 1);
        }
        boolean counts = !op.equals("skipped") && !op.equals("undecoded");
        Image image = op.equals("d") ? message.before : message.after;
        long written = message.schema == head.schema ? head.hash : hashOf(message.schema);
        boolean isUntyped = message.schema.isEmpty();
        return RowFactory.create(new Object[] {
            op,
            image == null ? null : image.cells,
            // Where messages have a key, Debezium itself makes a delete of the key that an update gives up.
            op.equals("u") && key == null && message.before != null ? message.before.cells : null,
            image != null && isUntyped ? new String(message.text, image.start, image.end - image.start) : null,
            isUntyped || counts && given.add(message.schema) ? message.schema : null,
            Long.valueOf(written),
            scaled(message.changed),
            scaled(message.emitted),
            "postgresql".equals(message.connector) ? message.lsn : null,
            message.snapshot,
            op.equals("r") ? message.sequence : null
        });
    }

    /** The first time that is there, in the unit of the first. Each further one's unit is a thousand times as long. */
    private static Long scaled(long[] times) {
        long factor = 1;
        for (int at = 0; at < times.length; at++, factor *= 1000) {
            if (times[at] >= 0 && times[at] <= Long.MAX_VALUE / factor) {
                return Long.valueOf(times[at] * factor);
            }
        }
        return null;
    }

    private static long hashOf(String schema) {
        return XXH64.hashUTF8String(UTF8String.fromString(schema), 42L);
    }

    private static class Head implements java.io.Serializable {
        /** Up to the comma after the schema. */
        byte[] bytes = new byte[0];
        String schema;
        long hash;

        /** Whether the body begins with a schema, which is this one from then on. */
        boolean begins(byte[] body) throws IOException {
            int length = bytes.length;
            if (length > 0 && length < body.length && Arrays.equals(bytes, 0, length, body, 0, length)) {
                return true;
            }
            String start = new String(body, 0, Math.min(body.length, 11), StandardCharsets.ISO_8859_1);
            if (!start.equals(BEFORE_SCHEMA + "{")) {
                return false;
            }
            int end = new String(body, StandardCharsets.ISO_8859_1).indexOf(AFTER_SCHEMA) + 1;
            if (end == 0) {
                return false;
            }
            String found = decoded(body, BEFORE_SCHEMA.length(), end).toString();
            JsonParser parser = JSON.createParser(found);
            parser.nextToken();
            parser.skipChildren();
            if (parser.nextToken() != null) {
                return false;
            }
            bytes = Arrays.copyOf(body, end + 1);
            schema = found;
            hash = hashOf(found);
            return true;
        }
    }

    private static CharBuffer decoded(byte[] body, int from, int to) throws IOException {
        return StandardCharsets.UTF_8.newDecoder().decode(ByteBuffer.wrap(body, from, to - from));
    }

    /** A row: the text of each value, and where it stands in the message. */
    private static class Image {
        Map cells;
        int start, end;
    }

    private static class Message {
        final boolean isKey;
        /** The source's times from microseconds on, and the envelope's from nanoseconds on. */
        final long[] changed = {-1L, -1L}, emitted = {-1L, -1L, -1L};
        String schema = "", op, connector, lsn, snapshot, sequence;
        boolean isNull, hasSource;
        Image before, after;
        char[] text;
        JsonParser parser;

        Message(boolean isKey) {
            this.isKey = isKey;
        }

        String op() {
            if (isKey) {
                return after == null ? "skipped" : "tombstone";
            }
            if (isNull || "m".equals(op)) {
                return "skipped";
            }
            boolean puts = "r".equals(op) || "c".equals(op) || "u".equals(op);
            boolean isWhole = puts ? after != null : "d".equals(op) ? before != null : "t".equals(op);
            return hasSource && isWhole ? op : "undecoded";
        }

        void read(byte[] body, Head head) throws IOException {
            boolean isCut = head.begins(body);
            CharBuffer chars = decoded(body, isCut ? head.bytes.length - 1 : 0, body.length);
            text = chars.array();
            if (isCut) {
                text[0] = '{';
                schema = head.schema;
            } else if (chars.length() > 0 && text[0] == '\uFEFF') {
                text[0] = ' ';
            }
            open(chars.length());
            if (!isKey) {
                envelope();
            } else if (!isCut && !isWrapped(after = image())) {
                return;
            } else {
                open(chars.length());
                after = null;
                envelope();
            }
            if (parser.nextToken() != null) {
                throw new IOException("More follows the message.");
            }
            parser.close();
        }

        private boolean isWrapped(Image key) {
            return key != null && key.cells.size() == 2 && key.cells.containsKey("schema")
                && key.cells.containsKey("payload");
        }

        private void open(int length) throws IOException {
            parser = JSON.createParser(text, 0, length);
            parser.nextToken();
        }

        /** Or what wraps it with its schema. */
        private void envelope() throws IOException {
            isNull = parser.currentToken() == JsonToken.VALUE_NULL;
            if (parser.currentToken() != JsonToken.START_OBJECT) {
                parser.skipChildren();
                return;
            }
            for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
                parser.nextToken();
                if (name.equals("payload") && !isKey) {
                    envelope();
                } else if (name.equals("payload") || name.equals("after")) {
                    after = image();
                } else if (name.equals("before")) {
                    before = image();
                } else if (name.equals("source")) {
                    source();
                } else if (name.equals("op")) {
                    op = value();
                } else if (name.equals("ts_ns")) {
                    emitted[0] = time();
                } else if (name.equals("ts_us")) {
                    emitted[1] = time();
                } else if (name.equals("ts_ms")) {
                    emitted[2] = time();
                } else if (name.equals("schema") && parser.currentToken() == JsonToken.START_OBJECT) {
                    schema = value();
                } else {
                    parser.skipChildren();
                }
            }
        }

        /** It has more fields than most rows, and few of them matter. */
        private void source() throws IOException {
            hasSource = parser.currentToken() == JsonToken.START_OBJECT;
            if (!hasSource) {
                parser.skipChildren();
                return;
            }
            for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
                parser.nextToken();
                if (name.equals("ts_us")) {
                    changed[0] = time();
                } else if (name.equals("ts_ms")) {
                    changed[1] = time();
                } else if (name.equals("connector")) {
                    connector = value();
                } else if (name.equals("lsn")) {
                    lsn = value();
                } else if (name.equals("snapshot")) {
                    snapshot = value();
                } else if (name.equals("sequence")) {
                    sequence = value();
                } else {
                    parser.skipChildren();
                }
            }
        }

        /** Negative if it is none. */
        private long time() throws IOException {
            String text = value();
            return text == null ? -1L : NumberUtils.toLong(text, -1L);
        }

        private Image image() throws IOException {
            Image image = new Image();
            image.start = (int) parser.currentTokenLocation().getCharOffset();
            image.cells = cells();
            image.end = (int) parser.currentTokenLocation().getCharOffset() + 1;
            return image.cells == null ? null : image;
        }

        private Map cells() throws IOException {
            if (parser.currentToken() != JsonToken.START_OBJECT) {
                parser.skipChildren();
                return null;
            }
            Map cells = new LinkedHashMap();
            for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
                parser.nextToken();
                int size = cells.size();
                cells.put(name, value());
                if (cells.size() == size) {
                    throw new IOException("A name comes twice.");
                }
            }
            return cells;
        }

        /** As Spark's variant would spell it, so that equal values have one text. */
        private String value() throws IOException {
            JsonToken token = parser.currentToken();
            if (token == JsonToken.VALUE_NULL) {
                return null;
            }
            if (token.isStructStart() || token == JsonToken.VALUE_NUMBER_FLOAT) {
                return VariantBuilder.parseJson(parser, false).toJson(ZoneOffset.UTC);
            }
            return parser.getText();
        }
    }
}
